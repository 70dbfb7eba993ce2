"""The stand-ins that every kind of device needs."""
