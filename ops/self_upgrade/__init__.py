"""What differs for the app that is OCX itself."""
