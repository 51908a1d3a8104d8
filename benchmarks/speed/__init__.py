"""mpips against its peers on the same two cores. `make bench` installs them and runs this."""
