"""A tape as plain text, for review: a changed prompt is a small diff. docs/tapes.md describes the layout.

Bodies stand as they were sent, broken into lines at places that depend on the text alone. What a request resends is
one `repeat` line. Nothing is written that differs by itself from one recording to the next, such as the time.
"""
