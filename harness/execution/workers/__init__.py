"""The helper processes that run attempts, and the calls between them and the driver."""
