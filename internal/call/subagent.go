package call

// A Subagent is a child session as it starts, or what came of it.
type Subagent struct {
	Agent  string `json:"agent"`
	Mode   string `json:"mode"`
	Model  string `json:"model,omitempty"` // a hint for the client
	Prompt string `json:"prompt,omitempty"`

	Summary string `json:"summary,omitempty"`
	Calls   int    `json:"calls"`
	Failed  int    `json:"failed"`
	Refused int    `json:"refused"`
}
