# The most that a harness may give a sandbox.
sandbox:
  workspaces: [/tasks]
  limits: {memory: 4GiB, pids: 1024}
  # A drain waits for the sandboxes that are in use, so this is shorter than --drain.
  idle: 10m
