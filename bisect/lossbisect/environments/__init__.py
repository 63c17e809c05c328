"""From requirements to exact pins, and from pins to a cached virtualenv."""
