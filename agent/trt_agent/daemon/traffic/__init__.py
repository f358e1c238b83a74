"""What applications report of their calls and loads: the socket, the message and the counts."""
