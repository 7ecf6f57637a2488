"""Devices that answer CoAP pings and nothing else, one on each port: crowd.py FIRST COUNT."""

import selectors
import socket
import sys

PING = b"\x40\x00"
RESET = b"\x70\x00"


def main(ports: range) -> None:
    selector = selectors.DefaultSelector()
    for port in ports:
        device = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        device.bind(("", port))
        selector.register(device, selectors.EVENT_READ, device)
    print("ready")
    while True:
        for key, _ in selector.select():
            message, sender = key.data.recvfrom(1500)
            if message.startswith(PING):
                key.data.sendto(RESET + message[2:4], sender)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    main(range(first, first + count))
