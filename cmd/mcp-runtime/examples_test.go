package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"mcp-runtime/internal/config"
	"mcp-runtime/internal/config/keys"
	"mcp-runtime/server"
	"mcp-runtime/tools"
)

// manual returns the text of each page, by its path.
func manual(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "examples/*/README.md", "deploy/*/README.md"} {
		paths, _ := filepath.Glob("../../" + pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			pages[path] = string(text)
		}
	}
	return pages
}

func blocksIn(page, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^```"+language+"\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// checkScript takes each of our commands in a script as far as it goes without running.
func checkScript(script string) (checked int, faults error) {
	file, faults := syntax.NewParser().Parse(strings.NewReader(script), "")
	if faults != nil {
		return 0, faults
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if command, ok := node.(*syntax.CallExpr); ok && len(command.Args) > 0 && command.Args[0].Lit() == "mcp-runtime" {
			var words []string
			for _, word := range command.Args[1:] {
				if literal, _ := expand.Literal(nil, word); literal != "" || !isArray(word) { // a substitution is some text
					words = append(words, literal)
				}
			}
			checked, faults = checked+1, errors.Join(faults, checkCommand(words))
		}
		return true
	})
	return checked, faults
}

// isArray reports whether a word, such as "${flags[@]}", may stand for none.
func isArray(word *syntax.Word) bool {
	var text strings.Builder
	return syntax.NewPrinter().Print(&text, word) == nil && strings.Contains(text.String(), "[@]")
}

func checkCommand(words []string) error {
	root := rootCommand(new(server.Options))
	root.InitDefaultCompletionCmd()
	command, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	command.InitDefaultHelpFlag()
	command.InitDefaultVersionFlag()
	if err := command.ParseFlags(rest); err != nil {
		return err
	}
	args := command.Flags().Args()
	if (command.Name() == "call" || command.Name() == "explain") && len(args) == 2 && strings.HasPrefix(args[1], "{") {
		return checkCall(args[0], json.RawMessage(args[1]))
	}
	return command.ValidateArgs(args)
}

// checkCall knows only the tools that every server has.
func checkCall(name string, arguments json.RawMessage) (err error) {
	builtins := tools.Builtins()
	if i := slices.IndexFunc(builtins, func(tool tools.Tool) bool { return tool.Name == name }); i >= 0 {
		_, _, err = builtins[i].Parse(arguments)
	} else if !json.Valid(arguments) {
		err = fmt.Errorf("%s is not JSON", arguments)
	}
	return err
}

func TestCommandsInTheManualAndTheHelpAreSound(t *testing.T) {
	var scripts []string
	var collect func(*cobra.Command)
	collect = func(command *cobra.Command) {
		scripts = append(scripts, command.Example)
		for _, sub := range command.Commands() {
			collect(sub)
		}
	}
	collect(rootCommand(new(server.Options)))
	for path, page := range manual(t) {
		scripts = append(scripts, blocksIn(page, "sh")...)
		for line := range strings.Lines(strings.Join(blocksIn(page, "json"), "")) {
			var example struct {
				Name      string
				Arguments json.RawMessage
			}
			if json.Unmarshal([]byte(line), &example) == nil && example.Arguments != nil {
				assert.NoError(t, checkCall(example.Name, example.Arguments), path)
			}
		}
	}
	total := 0
	for _, script := range scripts {
		checked, err := checkScript(script)
		assert.NoError(t, err, script)
		total += checked
	}
	assert.Greater(t, total, 50)
	for _, wrong := range []string{"mcp-runtime sever", "x | mcp-runtime log --jsno", "mcp-runtime install", `mcp-runtime call fs_read '{"file": "a"}'`} {
		_, err := checkScript(wrong)
		assert.Error(t, err, wrong)
	}
}

func TestConfigurationsInTheManualLoad(t *testing.T) {
	schema, err := keys.Schema().Resolve(nil)
	require.NoError(t, err)
	loaded := 0
	for path, page := range manual(t) {
		for _, block := range blocksIn(page, "yaml") {
			// Others are manifests, of a plugin or for Kubernetes.
			if first := regexp.MustCompile(`(?m)^(\w+):`).FindStringSubmatch(block); first == nil || schema.Schema().Properties[first[1]] == nil {
				continue
			}
			_, err := config.Parse([]byte(block), config.Origin{File: path, Home: "/home/ada"})
			assert.NoError(t, err, block)
			var value any
			require.NoError(t, yaml.Unmarshal([]byte(block), &value))
			assert.NoError(t, schema.Validate(value), "%s:\n%s", path, block)
			loaded++
		}
	}
	assert.Greater(t, loaded, 5)
}

func anchorsIn(page string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		prose := regexp.MustCompile("(?ms)^```.*?^```$").ReplaceAllString(page, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, path) && link[2] != "" {
				assert.Contains(t, anchorsIn(pages[target]), link[2], "%s links to %s", path, target)
			}
		}
		if name := strings.TrimPrefix(path, "../../"); strings.HasPrefix(name, "docs/") {
			assert.True(t, strings.Contains(pages["../../README.md"], "("+name+")"), "the README's table lacks %s", name)
		}
	}
}
