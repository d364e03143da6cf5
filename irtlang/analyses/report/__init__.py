"""`report`: the scaling report, with its flags, tables and page."""
