"""The parts of `pw.compile`: what a call depends on, and when its recording may be replayed."""
