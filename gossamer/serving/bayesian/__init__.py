"""What a fit with a posterior adds: draws, intervals, further engines and trees for ArviZ."""
