"""Users' values, checked, and the rows through which large fits touch them."""
