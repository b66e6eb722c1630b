package policy_test

import (
	"fmt"
	"slices"
	"testing"

	"mcp-runtime/policy"
	"mcp-runtime/policy/shell"
)

// manyRules is an even mix of command, path, host and upstream rules, a tenth with a condition.
func manyRules(b *testing.B, n int) policy.Policy {
	forms := []string{
		"allow bash tool%d *", "deny bash git verb%d *", "ask bash npm run script%d", "deny edit gen/part%d/**", "deny read *.ext%d",
		"ask edit file%d.txt", "allow network *.host%d.example.com:443", "deny server%d_*", "allow github_tool%d",
		`ask github_other%d when args.owner == "acme"`,
	}
	texts := []string{"allow bash git status *", "ask bash * --force*"}
	for i := len(texts); i < n; i++ {
		texts = append(texts, fmt.Sprintf(forms[i%len(forms)], i))
	}
	return global(b, texts...)
}

func BenchmarkDecide(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		p := manyRules(b, n)
		for _, c := range []struct {
			name string
			call policy.Call
		}{
			{"command", bash("git status -s")},
			{"pipeline", bash("cd sub && git status -s | head -3 > out.txt")},
			{"unknown", bash("git $verb")},
			{"unknown program", bash("$CC x.c")},
			{"edit", write("internal/server/handler.go")},
			{"upstream", upstream("github_tool8", `{"owner": "acme"}`)},
			{"condition", upstream("github_other9", `{"owner": "acme"}`)},
		} {
			b.Run(fmt.Sprintf("%s/rules=%d", c.name, n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					p.Decide(c.call)
				}
			})
		}
	}
}

// BenchmarkEveryRuleMatches is the case in which the index cannot help.
func BenchmarkEveryRuleMatches(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		p := global(b, append(slices.Repeat([]string{"deny bash git *"}, n), "allow bash git status *")...)
		b.Run(fmt.Sprintf("rules=%d", n), func(b *testing.B) {
			for b.Loop() {
				p.Decide(bash("git status"))
			}
		})
	}
}

// BenchmarkAnalyze is the share of BenchmarkDecide that goes on parsing.
func BenchmarkAnalyze(b *testing.B) {
	for _, script := range []string{"git status -s", "cd sub && git status -s | head -3 > out.txt"} {
		b.Run(script, func(b *testing.B) {
			for b.Loop() {
				shell.Analyze(script, shell.Context{Cwd: workspace})
			}
		})
	}
}

func BenchmarkUnrestrictedPath(b *testing.B) {
	for _, n := range []int{0, 1000} {
		paths := manyRules(b, n).Paths("default", workspace, home)
		b.Run(fmt.Sprintf("rules=%d", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				paths.Read(workspace+"/internal/server/handler.go", false, true)
			}
		})
	}
}
