# The tenant of the key "sk-ours".
tenant: "cf6cf22d7df11704"
