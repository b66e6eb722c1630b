rules:
  - {agent: build, tool: bash, pattern: "npm test *", action: allow}
  - {tool: edit, pattern: "migrations/**", action: deny, reason: "generated; run make migrate"}
  - {tool: "github_*", action: deny, scope: global}
  - tool: github_create_issue
    when: args.owner == "acme"
    action: ask
    examples: {match: [{owner: acme}], no_match: [{owner: other}]}
sandbox:
  limits: {memory: 4GiB, scratch: 2GB, output: 64MiB, undo: 1Gi, pids: 1024, files: 4096, cpus: 1.5}
  idle: 10m
  timeout: 90s
  env: [CI]
  mounts: [{path: ~/datasets}, {path: /srv/cache/, mode: live}]
lsp:
  gopls: {command: [gopls], extensions: [.go], roots: [go.work, go.mod]}
hooks:
  format: {gofmt: {command: [gofmt], extensions: [.go]}}
  check: [go, vet, ./...]
  test: {changed: [go, test, "{packages}"], all: [go, test, ./...]}
  after_edit: [format, diagnostics]
