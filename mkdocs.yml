site_name: Gossamer
strict: true
theme:
  name: mkdocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warnings: false}
            heading_level: 3
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Jobs:
      - Recommend from a shop's log: tutorial-implicit.md
      - Foresee the next click or basket: sessions.md
      - Predict votes or ratings: tutorial-votes.md
      - Fill in a table: tables.md
      - Place legislators or participants: ideal-points.md
      - Check and forecast a sparse graph: tutorial-graph.md
      - Write your own Pyro model: tutorial-pyro.md
  - Models:
      - VBPCA: vbpca.md
      - Sparse NMF: sparse-nmf.md
      - Blend and the graph filter: blend.md
      - k-NN and baselines: knn.md
  - Guide:
      - Input: input.md
      - Evaluation: evaluation.md
      - Logs with times: time.md
      - Serving: serving.md
      - Uncertainty: uncertainty.md
      - Sparsity, checks and forecasts: sparsity.md
      - The report: report.md
      - Pyro: pyro.md
      - ArviZ: arviz.md
      - Clusters and checkpoints: cluster.md
      - Deployment: deployment.md
  - Figures:
      - Accuracy: results.md
      - Performance: performance.md
      - The papers: papers.md
  - Reference:
      - Glossary: glossary.md
      - Command line: command-line.md
      - API: api.md
      - Contributing: contributing.md
