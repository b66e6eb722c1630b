package config

import (
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/docker/go-units"
	"go.yaml.in/yaml/v4"
)

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// valueOf returns the value of a key, or the mapping itself if it has none.
func valueOf(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return mapping
}

// entries visits a mapping, with what it takes from others through <<.
func (d *decoder) entries(node *yaml.Node, visit func(key, value *yaml.Node)) {
	d.mergedEntries(node, map[string]bool{}, visit)
}

func (d *decoder) mergedEntries(node *yaml.Node, taken map[string]bool, visit func(key, value *yaml.Node)) {
	if node = resolved(node); isNull(node) {
		return
	}
	if node.Kind != yaml.MappingNode {
		d.fail(node, "expected keys and values, as in `key: value`")
		return
	}
	lines := map[string]int{}
	var merged []*yaml.Node
	for i := 0; i+1 < len(node.Content) && d.err == nil; i += 2 {
		key, value := resolved(node.Content[i]), resolved(node.Content[i+1])
		if line, repeated := lines[key.Value]; repeated {
			d.fail(key, "%q is already set on line %d; merge the two", key.Value, line)
		}
		lines[key.Value] = key.Line
		switch {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = value.Content
		case key.ShortTag() == "!!merge":
			merged = []*yaml.Node{value}
		case !taken[key.Value]:
			taken[key.Value] = true
			visit(key, value)
		}
	}
	for _, other := range merged {
		d.mergedEntries(other, taken, visit)
	}
}

// fields maps each known key to where its value goes: a pointer, or a function of the node.
type fields map[string]any

func (d *decoder) fields(node *yaml.Node, known fields) {
	d.entries(node, func(key, value *yaml.Node) {
		switch target := known[key.Value].(type) {
		case nil:
			d.fail(key, "unknown key %+q; %s", key.Value, suggestion(key.Value, slices.Sorted(maps.Keys(known))))
		case fields:
			d.fields(value, target)
		case func(*yaml.Node):
			target(value)
		case *string:
			*target = d.text(value)
		case *[]string:
			*target = d.texts(value)
		case *int:
			*target = int(d.number(value, true))
		case *float64:
			*target = d.number(value, false)
		case *ByteSize:
			*target = d.size(value)
		case *time.Duration:
			*target = d.duration(value)
		}
	})
}

func suggestion(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), 64)])
	nearest := slices.MinFunc(known, func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
	return "the nearest is " + strconv.Quote(nearest) + " (known: " + strings.Join(known, ", ") + ")"
}

func (d *decoder) items(node *yaml.Node, visit func(*yaml.Node)) {
	if isNull(node) {
		return
	}
	if node.Kind != yaml.SequenceNode {
		d.fail(node, "expected a list, as in [a, b], or items that each start with -")
		return
	}
	for _, item := range node.Content {
		if d.err == nil {
			visit(resolved(item))
		}
	}
}

func (d *decoder) text(node *yaml.Node) string {
	switch {
	case node.Kind != yaml.ScalarNode:
		d.fail(node, "expected text; put quotes around a value that starts with { or [, or contains \": \"")
	case d.bangs[position{node.Line, node.Column}] || node.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(node.Tag, "!!"):
		// Otherwise `when: !has(args.x) && …` would lose its first term.
		d.fail(node, "YAML takes this for a tag; put quotes around a value that starts with !")
	case isNull(node) && node.Value != "~":
		d.fail(node, "the value is missing; give one, or remove the key")
	case strings.HasPrefix(node.Value, "“") || strings.HasPrefix(node.Value, "‘"):
		d.fail(node, "the value starts with a typographic quote; use plain \" or '")
	}
	return node.Value
}

// texts returns nil only if there is no list.
func (d *decoder) texts(node *yaml.Node) []string {
	if isNull(node) {
		return nil
	}
	list := []string{}
	d.items(node, func(item *yaml.Node) { list = append(list, d.text(item)) })
	return list
}

func (d *decoder) number(node *yaml.Node, whole bool) float64 {
	n, err := strconv.ParseFloat(d.text(node), 64)
	switch {
	case err != nil || !(n > 0 && n <= math.MaxInt32):
		d.fail(node, "%q is not a number above 0 and at most %d; leave the key out for the default", node.Value, math.MaxInt32)
	case whole && strings.Trim(node.Value, "0123456789") != "":
		d.fail(node, "%q is not a whole number; write digits only", node.Value)
	}
	return n
}

// maxSize is far above any machine, and far enough below the largest int64 to add to.
const maxSize = 1 << 50

func (d *decoder) size(node *yaml.Node) ByteSize {
	text := d.text(node)
	parse := units.RAMInBytes
	if unit := strings.ToLower(strings.TrimLeft(text, "0123456789. ")); len(unit) == 2 && unit[1] == 'b' && unit[0] != 'i' {
		parse = units.FromHumanSize // kB, MB and GB are powers of 1000
	} else if strings.HasSuffix(unit, "i") {
		text += "B"
	}
	size, err := parse(text)
	if err != nil || size <= 0 || size > maxSize {
		d.fail(node, "%q is not a size from 1 byte to 1PiB; write one like 512MiB or 4GiB", node.Value)
	}
	return ByteSize(size)
}

// String returns the size with a binary unit.
func (s ByteSize) String() string { return units.BytesSize(float64(s)) }

func (d *decoder) duration(node *yaml.Node) time.Duration {
	duration, err := time.ParseDuration(d.text(node))
	if err != nil || duration <= 0 {
		d.fail(node, "%q is not a length of time above zero; write one like 90s, 30m or 1h", node.Value)
	}
	return duration
}

func (d *decoder) truth(node *yaml.Node) (value bool) {
	if node.ShortTag() != "!!bool" || node.Decode(&value) != nil {
		d.fail(node, "expected true or false")
	}
	return value
}

func (d *decoder) table(target *map[string]string) func(*yaml.Node) {
	return func(node *yaml.Node) {
		*target = map[string]string{}
		d.entries(node, func(key, value *yaml.Node) {
			if (*target)[key.Value] = d.text(value); key.Value == "" || strings.ContainsAny(key.Value, "=: \n\x00") {
				d.fail(key, "%q cannot be the name of a variable or a header; write `NAME: value`", key.Value)
			}
		})
	}
}

func (d *decoder) globs(target *[]string) func(*yaml.Node) {
	return func(list *yaml.Node) {
		*target = d.texts(list)
		d.items(list, func(node *yaml.Node) {
			if _, err := path.Match(node.Value, ""); err != nil {
				d.fail(node, "%q is not a tool's name or a glob such as \"get_*\"", node.Value)
			}
		})
	}
}
