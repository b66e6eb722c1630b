package e2e

import (
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const releaseSkill = "---\nname: release\ndescription: Cuts a release\nversion: 1.2.0\nallowed-tools: Bash(git push *)\n---\nRun scripts/tag.sh. !`touch loaded`\n"

// skillList returns what a model is told of the skills.
func (c *client) skillList() string {
	for tool, err := range c.Tools(c.t.Context(), nil) {
		if require.NoError(c.t, err); tool.Name == "skill_load" {
			return tool.Description
		}
	}
	return ""
}

func (c *client) resource(uri string) (*mcp.ResourceContents, error) {
	result, err := c.ReadResource(c.t.Context(), &mcp.ReadResourceParams{URI: uri})
	if err != nil {
		return nil, err
	}
	return result.Contents[0], nil
}

func TestSkillLoadsAndGrantsNothing(t *testing.T) {
	t.Parallel()
	asEachUser(t, func(t *testing.T, f *fixture) {
		const dir = "~/.claude/skills/release/"
		f.Write("~/private.txt", "dummy-private")
		f.Write(dir+"SKILL.md", releaseSkill)
		f.Write(dir+"scripts/tag.sh", "#!/bin/sh\necho tagged\n")
		f.Write(dir+".env", "TOKEN=dummy-private")
		f.Host("ln -s ~/private.txt " + dir + "link")
		c := f.Serve()
		assert.Contains(t, c.skillList(), "release: Cuts a release")
		assert.NotContains(t, c.skillList(), "tag.sh")
		c.Unseen("test ! -e /skills/release")

		loaded := c.Must("skill_load", args{"name": "release"})
		assert.Regexp(t, `(?s)version 1.2.0, sha256 [0-9a-f]{64}.*/skills/release.*Run scripts/tag.sh`, loaded.Shown)
		assert.False(t, f.Exists("loaded"))
		c.Refused("ask", "bash_run", args{"command": "git push origin"})
		assert.Equal(t, "tagged", c.Out("/skills/release/scripts/tag.sh"))
		assert.Contains(t, c.Unseen("echo >>/skills/release/scripts/tag.sh").Stderr, "Read-only")
		assert.NotContains(t, c.Unseen("cat /skills/release/link /skills/release/.env").Shown, "dummy-private")
		for _, file := range []string{"link", ".env", "../../../private.txt", f.Path("~/private.txt")} {
			assert.NotContains(t, c.Call("skill_load", args{"name": "release", "file": file}).Shown, "dummy-private")
		}
		assert.Contains(t, c.Call("skill_load", args{"name": "../skills/release"}).Shown, "there are: release")

		f.Write(dir+"scripts/tag.sh", "#!/bin/sh\necho changed\n")
		assert.Equal(t, "tagged", c.Out("/skills/release/scripts/tag.sh"))
		c.Must("skill_load", args{"name": "release"})
		assert.Equal(t, "changed", c.Out("/skills/release/scripts/tag.sh"))
	})
}

func TestSkillsArePromptsAndResourcesBehindTheGate(t *testing.T) {
	t.Parallel()
	onEachRoute(t, func(t *testing.T, f *fixture, r route) {
		f.Write("~/.config/opencode/skills/release/SKILL.md", releaseSkill)
		f.Write("~/.config/opencode/skills/release/a logo.bin", "\xff\x00")
		f.Write("~/.config/mcp-runtime/skills/hidden/SKILL.md", releaseSkill)
		f.Configure(asJSON(args{
			"rules":      []args{{"tool": "skill_load", "when": `args.name == "hidden"`, "action": "deny"}},
			"mcpServers": args{"m": args{"command": mockUpstream(t)}},
		}))
		c := f.Connect(r)
		prompts, err := c.ListPrompts(t.Context(), nil)
		require.NoError(t, err)
		assert.Contains(t, asJSON(prompts), "Cuts a release (version 1.2.0)")
		prompt, err := c.Prompt("skill-release", map[string]string{"task": "2.0"})
		require.NoError(t, err)
		assert.Regexp(t, `(?s)Run scripts/tag.sh.*The task: 2.0`, prompt)
		main, err := c.resource("skill://release/SKILL.md")
		require.NoError(t, err)
		assert.Equal(t, releaseSkill, main.Text)
		logo, err := c.resource("skill://release/a%20logo.bin")
		require.NoError(t, err)
		assert.Equal(t, []byte{0xff, 0}, logo.Blob)

		_, err = c.Prompt("skill-hidden", nil)
		assert.ErrorContains(t, err, "Denied")
		_, err = c.resource("skill://hidden/SKILL.md")
		assert.ErrorContains(t, err, "Denied")
	})
}

func TestProjectsSkillsNeedTrust(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for name, shelf := range map[string]string{"one": ".claude/skills", "two": ".opencode/skill", "three": ".agents/skills", "four": ".mcp-runtime/skills"} {
		f.Write(shelf+"/"+name+"/SKILL.md", "\ufeff"+strings.ReplaceAll(releaseSkill, "\n", "\r\n"))
	}
	f.Write("~/elsewhere/SKILL.md", releaseSkill)
	f.Host("ln -s ~/elsewhere .claude/skills/outside")
	c := f.Serve()
	assert.Empty(t, c.skillList())
	assert.Contains(t, c.Call("skill_load", args{"name": "one"}).Shown, "mcp-runtime trust")

	assert.Contains(t, f.AtTerminal("y\n", "trust").Stdout, "leads out of the project")
	assert.Equal(t, 4, strings.Count(c.skillList(), "Cuts a release"))
	c.Must("skill_load", args{"name": "two"})

	f.Write(".claude/skills/one/extra.sh", "#!/bin/sh\n")
	assert.Contains(t, c.Call("skill_load", args{"name": "one"}).Shown, "mcp-runtime trust")
	assert.Equal(t, 3, strings.Count(c.skillList(), "Cuts a release"))
}
