"""What the cases of pan/tilt cameras share."""

from .gateway import Gateway

INTERFACE = """
CREATE SERVICE INTERFACE ptz {
  ACTION takePhoto(place TEXT) : (photo BLOB) TIMEOUT 1 MINUTE
  ACTION shoot(pan FLOAT, tilt FLOAT, zoom FLOAT) : (photo BLOB) TIMEOUT 1 MINUTE
  FUNCTION position() : (pan FLOAT, tilt FLOAT, zoom FLOAT) TIMEOUT 1 MINUTE
};
"""


def position(gateway: Gateway, service: str) -> tuple[float, ...]:
    [row] = gateway.sql(f'CALL "{service}".position()')
    return tuple(row.values())
