"""Reading requests and replies in the providers' formats."""
