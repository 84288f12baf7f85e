"""Text without the codes that steer a terminal."""

from harness.text import strip_ansi as strip_ansi
