name: secret-scanner
version: 1.0.0
description: Refuses calls that would write or send a credential, and redacts credentials from results.
command: [python3, main.py]
hooks: [tool.execute.before, tool.execute.after]
critical: true
timeout: 20s
config_schema:
  type: object
  additionalProperties: false
  properties:
    patterns:
      description: Further regular expressions, by the name of what they find.
      type: object
      additionalProperties: {type: string}
    allow:
      description: Texts that look like credentials and are none, such as test fixtures.
      type: array
      items: {type: string}
