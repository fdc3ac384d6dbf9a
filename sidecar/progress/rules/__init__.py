"""The rules of each profile: small memories that read steps and raise their voice."""
