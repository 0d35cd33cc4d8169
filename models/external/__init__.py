"""Models that only return text: workers, endpoints and a user's own Python objects. Never imports torch."""
