"""Pictures and files made from plans and runs."""
