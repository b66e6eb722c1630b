name: audit-forwarder
version: 1.0.0
description: Posts each decision, result and patch to a collector. Grant it the collector's host, and AUDIT_TOKEN if that needs one.
command: [python3, main.py]
hooks: [session.start, session.end, permission.decision, tool.result, patch]
timeout: 10s
config_schema:
  type: object
  additionalProperties: false
  required: [url]
  properties:
    url: {type: string, pattern: "^https?://"}
    content:
      description: Also send commands, arguments, output and diffs.
      type: boolean
