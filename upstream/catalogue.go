package upstream

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/yosida95/uritemplate/v3"

	"mcp-runtime/internal/rawjson"
)

// CallTool is the Method of a real tool.
const CallTool = "tools/call"

// A Tool is something of an upstream's that a call can name: one of its tools, or one of its other methods.
type Tool struct {
	Name       string // as clients and rules know it
	Upstream   string
	Prefix     string // empty if Name has none
	Method     string
	ReadOnly   bool   // by the user's word
	Definition []byte // as it is listed

	server   *server
	original string
	schema   rawjson.Object
	mirrors  bool // some arguments go into headers too
}

// method returns one of the upstream's other methods. Only sampling, which spends the user's tokens, is more than reading.
func (s *server) method(method string) *Tool {
	return &Tool{Name: s.label + "_" + method, Upstream: s.name, Prefix: s.label, Method: method, ReadOnly: method != sample, server: s}
}

// Sibling returns another method of the same upstream.
func (t *Tool) Sibling(method string) *Tool { return t.server.method(method) }

// AsksClient reports whether the call goes from the upstream to the client.
func (t *Tool) AsksClient() bool { return inputCapability(t.Method) != "" }

// An Item is a prompt, a resource or a template.
type Item struct {
	Via        *Tool  // the method that gets it
	Own        string // its name or URI at the upstream
	Definition []byte // as it is listed
}

// A Catalogue is what all upstreams offer at one moment. It must not be changed.
type Catalogue struct {
	Tools                         []*Tool
	Prompts, Resources, Templates []Item

	tools   map[string]*Tool
	held    map[string]*server
	prompts map[string]Item
	readers []*Tool // of the upstreams that have resources
}

func matchesAny(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		matches, _ := path.Match(strings.ReplaceAll(glob, "/", "\x00"), strings.ReplaceAll(name, "/", "\x00")) // a slash is nothing special
		return matches
	})
}

func newCatalogue(servers []*server, reserved func(string) bool) *Catalogue {
	c := &Catalogue{tools: map[string]*Tool{}, held: map[string]*server{}, prompts: map[string]Item{}}
	tools := &namer{servers, reserved, map[string]bool{}}
	prompts := &namer{servers, func(string) bool { return false }, map[string]bool{}}
	offers := make([]offer, len(servers))
	for i, s := range servers {
		offers[i] = s.currentOffer()
		c.addTools(s, offers[i], tools)
		c.addPrompts(s, offers[i], prompts)
		c.addResources(s, offers[i])
	}
	// Last, so that a tool that nobody has reviewed takes no other's name.
	for i, s := range servers {
		for _, name := range tools.names(s, s.wanted(offers[i].held)) {
			c.held[name] = s
		}
	}
	return c
}

// wanted returns the names of the tools that the entry lets through.
func (s *server) wanted(tools []definition) (names []string) {
	for _, tool := range tools {
		if (s.entry.Tools == nil || matchesAny(s.entry.Tools, tool.Name)) && !matchesAny(s.entry.Exclude, tool.Name) {
			names = append(names, tool.Name)
		}
	}
	return names
}

func (c *Catalogue) addTools(s *server, o offer, n *namer) {
	if !o.live && s.prefix == "" && o.tools == nil {
		// Its names must not go to another upstream just because it is down.
		pinned, _, _, _ := s.pinned()
		n.names(s, s.wanted(pinned.Tools))
	}
	names := n.names(s, s.wanted(o.tools))
	for _, offered := range o.tools {
		name, wanted := names[offered.Name]
		if !wanted {
			continue
		}
		object, _ := rawjson.Parse(offered.JSON)
		tool := &Tool{
			Name: name, Upstream: s.name, Prefix: s.prefix, Method: CallTool, ReadOnly: matchesAny(s.entry.ReadOnly, offered.Name),
			Definition: rawjson.Flatten(s.mark(object.WithText("name", name)).JSON()),
			server:     s, original: offered.Name, schema: object.Object("inputSchema"), mirrors: bytes.Contains(offered.JSON, []byte("x-mcp-header")),
		}
		c.Tools, c.tools[name] = append(c.Tools, tool), tool
	}
}

func (c *Catalogue) addPrompts(s *server, o offer, n *namer) {
	var own []string
	for _, prompt := range o.prompts {
		own = append(own, prompt.Text("name"))
	}
	names, via := n.names(s, own), s.method(GetPrompt)
	for i, prompt := range o.prompts {
		item := Item{via, own[i], s.mark(prompt.WithText("name", names[own[i]])).JSON()}
		c.Prompts, c.prompts[names[own[i]]] = append(c.Prompts, item), item
	}
}

func (c *Catalogue) addResources(s *server, o offer) {
	via := s.method(ReadResource)
	if o.hasResources {
		c.readers = append(c.readers, via)
	}
	for _, resource := range o.resources {
		c.Resources = append(c.Resources, Item{via, resource.Text("uri"), s.mark(resource).JSON()})
	}
	for _, template := range o.templates {
		c.Templates = append(c.Templates, Item{via, template.Text("uriTemplate"), s.mark(template).JSON()})
	}
}

// Prompt returns a listed prompt.
func (c *Catalogue) Prompt(name string) (Item, bool) {
	item, found := c.prompts[name]
	return item, found
}

// Reader returns the method that reads a URI, or nil. URIs are never rewritten,
// so one that no upstream lists, as from a link in a result, goes by its scheme.
func (c *Catalogue) Reader(uri string) *Tool {
	listed := slices.Concat(c.Resources, c.Templates)
	if i := slices.IndexFunc(listed, func(item Item) bool { return item.Own == uri }); i >= 0 {
		return listed[i].Via
	}
	for _, item := range c.Templates {
		if template, err := uritemplate.New(item.Own); err == nil && template.Match(uri) != nil {
			return item.Via
		}
	}
	scheme, _, _ := strings.Cut(uri, ":")
	if i := slices.IndexFunc(listed, func(item Item) bool { return strings.HasPrefix(item.Own, scheme+":") }); i >= 0 {
		return listed[i].Via
	} else if len(c.readers) == 1 {
		return c.readers[0]
	}
	return nil
}
