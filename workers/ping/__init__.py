"""The ping service: game clients time it to find the nearest cluster."""
