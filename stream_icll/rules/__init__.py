"""The user's own rules and lists, which overrule the policy."""
