package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"

	"mcp-runtime/policy/shell"
)

// Limits on a rule's `when`.
const (
	MaxConditionBytes = 8192
	MaxConditionCost  = 1_000_000 // CEL's units: roughly one per operation, or per ten characters scanned
	MaxTotalCost      = 5_000_000 // of all conditions on one call, or of all examples in one set
)

// A condition is a compiled `when`, and what it looks at.
type condition struct {
	program cel.Program

	readsCommand bool // any of command.*
	readsEnv     bool
	readsPlace   bool // path or host
	needsCall    bool // anything but path and agent, so it cannot become a mount
}

// The fields of command and session are declared one by one, so that a
// misspelt one fails at load and not at the first call.
var (
	celOnce sync.Once
	celEnv  *cel.Env
	celErr  error
)

func conditionEnv() (*cel.Env, error) {
	celOnce.Do(func() {
		texts := cel.ListType(cel.StringType)
		celEnv, celErr = cel.NewEnv(
			cel.Variable("tool", cel.StringType),
			cel.Variable("agent", cel.StringType),
			cel.Variable("mode", cel.StringType),
			cel.Variable("args", cel.MapType(cel.StringType, cel.DynType)),
			cel.Variable("path", cel.StringType),
			cel.Variable("host", cel.StringType),
			cel.Variable("command.program", cel.StringType),
			cel.Variable("command.args", texts),
			cel.Variable("command.cwd", cel.StringType),
			cel.Variable("command.env", cel.MapType(cel.StringType, cel.StringType)),
			cel.Variable("command.features", texts),
			cel.Variable("command.risks", texts),
			cel.Variable("command.hosts", texts),
			cel.Variable("session.tools", texts),
			cel.Variable("session.counts", cel.MapType(cel.StringType, cel.IntType)),
			cel.CrossTypeNumericComparisons(true),
			cel.OptionalTypes(),
			cel.ASTValidators(cel.ValidateRegexLiterals()),
			cel.ParserExpressionSizeLimit(MaxConditionBytes),
			ext.Strings(),
		)
	})
	return celEnv, celErr
}

func compileCondition(source string) (*condition, error) {
	env, err := conditionEnv()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		message := strings.TrimSuffix(first.Message, " (in container '')")
		if strings.HasPrefix(message, "undeclared reference") {
			message += "; the variables are tool, agent, mode, args, path, host, " +
				"command.{program,args,cwd,env,features,risks,hosts} and session.{tools,counts}"
		}
		return nil, fmt.Errorf("at %d:%d of the expression: %s", first.Location.Line(), first.Location.Column()+1, message)
	}
	if result := ast.OutputType(); result != cel.BoolType && result != cel.DynType {
		return nil, fmt.Errorf("gives %s, not true or false; compare it with something", result)
	}
	c := new(condition)
	for _, reference := range ast.NativeRep().ReferenceMap() {
		c.note(reference.Name)
	}
	c.program, err = env.Program(ast, cel.CostLimit(MaxConditionCost), cel.EvalOptions(cel.OptOptimize))
	return c, err
}

func (c *condition) note(variable string) {
	switch variable {
	case "path":
		c.readsPlace = true
	case "host":
		c.readsPlace, c.needsCall = true, true
	case "command.env":
		c.readsEnv, c.readsCommand, c.needsCall = true, true, true
	case "command.program", "command.args", "command.cwd", "command.features", "command.risks", "command.hosts":
		c.readsCommand, c.needsCall = true, true
	case "tool", "mode", "args", "session.tools", "session.counts":
		c.needsCall = true
	}
}

// eval gives mightFit only with partial, under which what is not yet known of
// the command is unknown to CEL too.
func (c *condition) eval(f *facts, s *subject, partial bool) (fit, error) {
	if f.cost > MaxTotalCost {
		return misses, errors.New("the conditions together passed their cost limit")
	}
	vars := &variables{facts: f, command: s.command, partial: partial}
	if s.path != nil {
		vars.path = s.path.String()
	}
	if s.host != nil {
		vars.host = s.host.host
	}
	value, details, err := c.program.Eval(vars)
	if cost := details.ActualCost(); cost != nil && !f.standing {
		f.cost += *cost
	}
	switch {
	case err != nil:
		return misses, err
	case partial && types.IsUnknown(value):
		return mightFit, nil
	case value == types.True:
		return fits, nil
	case value == types.False:
		return misses, nil
	}
	return misses, errors.New("the result is not true or false")
}

// facts are what conditions know about a call, worked out on first use.
type facts struct {
	call     Call
	features []string
	args     any    // the decoded arguments, or a CEL error
	cost     uint64 // spent on conditions so far
	standing bool   // there is no call: rules are being turned into mounts
}

func (f *facts) arguments() any {
	if f.args == nil {
		args := map[string]any{}
		if err := json.Unmarshal(f.call.Args, &args); err != nil && len(f.call.Args) > 0 {
			f.args = types.NewErr("the arguments are not a JSON object")
		} else {
			f.args = args
		}
	}
	return f.args
}

// variables presents a call and one of its subjects to CEL.
type variables struct {
	*facts
	command    *shell.Command
	path, host string
	partial    bool
}

func (v *variables) Parent() cel.Activation { return nil }

func (v *variables) ResolveName(name string) (any, bool) {
	switch name {
	case "tool":
		return v.call.Tool, true
	case "agent":
		return v.call.Agent, true
	case "mode":
		return v.call.Mode, true
	case "args":
		return v.arguments(), true
	case "path":
		return v.path, true
	case "host":
		return v.host, true
	case "session.tools":
		return slices.Sorted(maps.Keys(v.call.Session)), true
	case "session.counts":
		return map[string]int(v.call.Session), true
	case "command.features":
		return v.features, true
	}
	if v.command == nil {
		v.command = new(shell.Command)
	}
	if v.partial && (name == "command.args" || v.command.Program == "" && strings.HasPrefix(name, "command.")) {
		return types.NewUnknown(0, nil), true
	}
	switch name {
	case "command.program":
		return v.command.Program, true
	case "command.args":
		return v.command.Args, true
	case "command.cwd":
		return v.command.Cwd, true
	case "command.env":
		return v.command.Env, true
	case "command.risks":
		return v.command.Risks.Names(), true
	case "command.hosts":
		var names []string
		for _, host := range v.command.Hosts {
			names = append(names, newEndpoint(host).host)
		}
		return names, true
	}
	return nil, false
}
