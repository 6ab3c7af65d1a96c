"""The composer: archives in, one tar out, the same bytes on every host."""
