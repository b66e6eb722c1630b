version: "2"
linters:
  enable: [bodyclose, errorlint, misspell, nolintlint, unconvert]
  settings:
    errorlint:
      comparison: false # system calls return a bare Errno
  exclusions:
    presets: [std-error-handling] # Close, Remove and Print
    rules:
      # The newest protocol deprecates sampling, roots and logging, which upstreams and clients still use.
      - {linters: [staticcheck], text: "^SA1019: .*SEP-2577"}
formatters:
  enable: [gofmt]
