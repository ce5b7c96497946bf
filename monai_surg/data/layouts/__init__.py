"""One module for each format of data set. Each declares its `LAYOUT`, and is found by being here."""
