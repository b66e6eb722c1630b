package call

// A Place is a spot in a file that a language server named. Lines and columns count from 1, and columns count characters.
type Place struct {
	Path   string `json:"path"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
	Source string `json:"source,omitempty"` // the line, trimmed
	Name   string `json:"name,omitempty"`   // of the symbol, the caller or the callee
	Kind   string `json:"kind,omitempty"`
}

// A Diagnostic is a problem that a language server found.
type Diagnostic struct {
	Place
	Severity string `json:"severity"` // error, warning or note
	Code     string `json:"code,omitempty"`
	Message  string `json:"message"`
}
