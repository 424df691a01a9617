"""Tables with a column for each measurement: reading them, and filling their gaps."""
