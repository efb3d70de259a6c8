"""Models behind the official SDKs. An SDK is imported only when it is named."""
