"""The allocator service: Agones' gRPC and REST allocation API."""
