"""Column roles applied: the one reading of a value, whether it comes in a file, a message or a dict."""
