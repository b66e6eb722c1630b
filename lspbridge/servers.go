package lspbridge

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"mcp-runtime/internal/config"
)

// A Server is one kind of language server.
type Server struct {
	Name string
	// Roots name what marks a project's folder. The first that exists above a file decides.
	config.LanguageServer
	Install string // the command that installs it; empty for one from the configuration

	habits
}

// builtIn lists the preferred server of a language first.
var builtIn = sync.OnceValue(func() (servers []*Server) {
	const (
		node   = "package-lock.json pnpm-lock.yaml yarn.lock bun.lock package.json"
		python = "pyrightconfig.json .venv venv pyproject.toml setup.py setup.cfg requirements.txt"
		gradle = "settings.gradle settings.gradle.kts pom.xml build.gradle build.gradle.kts"
		script = ".ts .tsx .mts .cts .js .jsx .mjs .cjs"
	)
	for _, row := range [][5]string{
		// name, command, extensions, roots, how to install it
		{"gopls", "gopls", ".go", "go.work go.mod", "go install golang.org/x/tools/gopls@latest"},
		{"pyright", "pyright-langserver --stdio", ".py .pyi", python, "npm install -g pyright"},
		{"basedpyright", "basedpyright-langserver --stdio", ".py .pyi", python, "uv tool install basedpyright"},
		{"ty", "ty server", ".py .pyi", "ty.toml " + python, "uv tool install ty"},
		{"pylsp", "pylsp", ".py .pyi", python, "uv tool install python-lsp-server"},
		{"typescript", "typescript-language-server --stdio", script, "node_modules/typescript " + node + " tsconfig.json jsconfig.json", "npm install -g typescript-language-server typescript@6"},
		{"deno", "deno lsp", script, "deno.json deno.jsonc", "npm install -g deno"},
		{"clangd", "clangd --use-dirty-headers --log=error", ".c .h .cc .cpp .cxx .hh .hpp .hxx .m .mm", "compile_commands.json build/compile_commands.json compile_flags.txt .clangd", "apt install clangd"},
		{"rust-analyzer", "rust-analyzer", ".rs", "Cargo.lock Cargo.toml", "rustup component add rust-analyzer rust-src"},
		{"vue", "vue-language-server --stdio", ".vue", node, "npm install -g @vue/language-server@2"},
		{"svelte", "svelteserver --stdio", ".svelte", node, "npm install -g svelte-language-server"},
		{"astro", "astro-ls --stdio", ".astro", node, "npm install -g @astrojs/language-server"},
		{"css", "vscode-css-language-server --stdio", ".css .scss .less", node, "npm install -g vscode-langservers-extracted"},
		{"html", "vscode-html-language-server --stdio", ".html", node, "npm install -g vscode-langservers-extracted"},
		{"json", "vscode-json-language-server --stdio", ".json .jsonc", "", "npm install -g vscode-langservers-extracted"},
		{"yaml", "yaml-language-server --stdio", ".yaml .yml", "", "npm install -g yaml-language-server"},
		{"taplo", "taplo lsp stdio", ".toml", "", "cargo install taplo-cli --features lsp"},
		{"bash", "bash-language-server start", ".sh .bash", "", "npm install -g bash-language-server"},
		{"dockerfile", "docker-langserver --stdio", ".dockerfile Dockerfile", "", "npm install -g dockerfile-language-server-nodejs"},
		{"prisma", "prisma-language-server --stdio", ".prisma", node, "npm install -g @prisma/language-server"},
		{"intelephense", "intelephense --stdio", ".php", "composer.json", "npm install -g intelephense"},
		{"ruby-lsp", "ruby-lsp", ".rb .rake", "Gemfile", "gem install ruby-lsp"},
		{"solargraph", "solargraph stdio", ".rb .rake", "Gemfile", "gem install solargraph"},
		{"jdtls", "jdtls", ".java", gradle, "brew install jdtls"},
		{"kotlin", "kotlin-language-server", ".kt .kts", gradle, "brew install kotlin-language-server"},
		{"metals", "metals", ".scala .sc", "build.sbt build.mill", "cs install metals"},
		{"clojure-lsp", "clojure-lsp", ".clj .cljs .cljc", "deps.edn project.clj", "brew install clojure-lsp"},
		{"csharp-ls", "csharp-ls", ".cs", "global.json Directory.Build.props", "dotnet tool install -g csharp-ls"},
		{"fsautocomplete", "fsautocomplete", ".fs .fsi .fsx", "global.json Directory.Build.props", "dotnet tool install -g fsautocomplete"},
		{"sourcekit-lsp", "sourcekit-lsp", ".swift", "Package.swift", "swiftly install latest"},
		{"dart", "dart language-server", ".dart", "pubspec.yaml", "brew install dart-sdk"},
		{"zls", "zls", ".zig", "build.zig", "brew install zls"},
		{"lua", "lua-language-server", ".lua", ".luarc.json", "brew install lua-language-server"},
		{"elixir-ls", "elixir-ls", ".ex .exs", "mix.exs", "brew install elixir-ls"},
		{"gleam", "gleam lsp", ".gleam", "gleam.toml", "brew install gleam"},
		{"haskell", "haskell-language-server-wrapper --lsp", ".hs .lhs", "hie.yaml cabal.project stack.yaml", "ghcup install hls"},
		{"ocaml", "ocamllsp", ".ml .mli", "dune-project", "opam install ocaml-lsp-server"},
		{"nixd", "nixd", ".nix", "flake.nix", "nix profile install nixpkgs#nixd"},
		{"terraform-ls", "terraform-ls serve", ".tf .tfvars", ".terraform.lock.hcl", "brew install terraform-ls"},
		{"texlab", "texlab", ".tex .bib", ".latexmkrc", "brew install texlab"},
		{"tinymist", "tinymist", ".typ", "typst.toml", "brew install tinymist"},
	} {
		servers = append(servers, &Server{
			Name: row[0], Install: row[4], habits: habitsOf(row[0]),
			Command: strings.Fields(row[1]), Extensions: strings.Fields(row[2]), Roots: strings.Fields(row[3]),
		})
	}
	return servers
})

// Servers returns the configured servers and then the built-in ones. One that
// takes a built-in's name replaces it, and is spoken to in the same way.
func Servers(configured map[string]config.LanguageServer) (servers []*Server) {
	if len(configured) == 0 {
		return builtIn()
	}
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		servers = append(servers, &Server{Name: name, LanguageServer: configured[name], habits: habitsOf(name)})
	}
	for _, server := range builtIn() {
		if i := slices.IndexFunc(servers, func(s *Server) bool { return s.Name == server.Name }); i < 0 {
			servers = append(servers, server)
		} else if servers[i].Roots == nil {
			servers[i].Roots = server.Roots
		}
	}
	return servers
}

func (s *Server) serves(path string) bool {
	return slices.ContainsFunc(s.Extensions, func(extension string) bool { return strings.HasSuffix(path, extension) })
}

// configuredBy reports whether a file says how projects are built.
func (s *Server) configuredBy(path string) bool {
	name := filepath.Base(path)
	named := func(pattern string) bool {
		matches, _ := filepath.Match(filepath.Base(pattern), name) // a bad pattern matches nothing
		return matches
	}
	return slices.ContainsFunc(s.Roots, named) || slices.ContainsFunc(s.settingsFiles, named)
}

// languageID is the protocol's name for a file's language, which is mostly its extension.
func languageID(path string) string {
	extension := strings.ToLower(strings.TrimPrefix(cmp.Or(filepath.Ext(path), filepath.Base(path)), "."))
	return cmp.Or(languageIDs()[extension], extension)
}

var languageIDs = sync.OnceValue(func() map[string]string {
	ids := map[string]string{}
	for _, row := range []string{
		"python py pyi", "typescript ts mts cts", "typescriptreact tsx", "javascript js mjs cjs", "javascriptreact jsx",
		"c h", "cpp cc cxx hh hpp hxx", "objective-c m", "objective-cpp mm", "rust rs", "yaml yml", "shellscript sh bash",
		"ruby rb rake", "kotlin kt kts", "scala sc", "clojure clj cljs cljc", "csharp cs", "fsharp fs fsi fsx", "elixir ex exs",
		"haskell hs lhs", "ocaml ml", "ocaml.interface mli", "terraform tf", "terraform-vars tfvars", "latex tex", "bibtex bib", "typst typ",
	} {
		words := strings.Fields(row)
		for _, extension := range words[1:] {
			ids[extension] = words[0]
		}
	}
	return ids
})
