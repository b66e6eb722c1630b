package hooks

// A formatter reads source on stdin and prints it formatted. Each field is a
// list of words. No row may use a mode that removes unused imports or fixes
// lints: the next edit may need what it would remove.
type formatter struct {
	name       string
	extensions string
	command    string // {file} is the path, {ext} its extension, {edition} its crate's Rust edition
	// configs are the files that opt a project in: a name, a PREFIX*, or NAME:TEXT for a
	// file that must hold TEXT. A formatter with none is its language's canonical one.
	configs string
}

const (
	scripts = ".js .jsx .mjs .cjs .ts .tsx .mts .cts"
	web     = scripts + " .json .jsonc .css .scss .less .html .vue .md .mdx .yaml .yml .graphql .gql"
)

// Of the formatters for a file, the one configured nearest to it wins, then the first.
var formatters = []formatter{
	{"gofumpt", ".go", "gofumpt", ".golangci.yml:gofumpt .golangci.yaml:gofumpt .golangci.toml:gofumpt"},
	{"gofmt", ".go", "gofmt", ""},
	{"rustfmt", ".rs", "rustfmt --edition {edition}", ""},
	{"zig", ".zig", "zig fmt --stdin", ""},
	{"dart", ".dart", "dart format --stdin-name={file}", ""},
	{"gleam", ".gleam", "gleam format --stdin", ""},
	{"terraform", ".tf .tfvars", "terraform fmt -", ""},
	{"tofu", ".tf .tfvars .tofu", "tofu fmt -", ""},
	{"nixfmt", ".nix", "nixfmt", ""},
	{"elm-format", ".elm", "elm-format --stdin", ""},
	{"crystal", ".cr", "crystal tool format -", ""},
	{"cue", ".cue", "cue fmt -", ""},
	{"jsonnetfmt", ".jsonnet .libsonnet", "jsonnetfmt -", ""},
	{"mix", ".ex .exs .heex", "mix format --stdin-filename {file} -", ".formatter.exs"},
	{"biome", scripts + " .json .jsonc .css", "biome format --stdin-file-path={file}", "biome.json biome.jsonc"},
	{"oxfmt", scripts, "oxfmt --stdin-filepath={file}", ".oxfmtrc.json .oxfmtrc.jsonc"},
	{"prettier", web, "prettier --stdin-filepath {file}", `.prettierrc* prettier.config.* package.json:"prettier"`},
	{"deno", scripts, "deno fmt --ext {ext} -", "deno.json deno.jsonc"},
	{"black", ".py .pyi", "black --quiet --stdin-filename {file} -", "pyproject.toml:[tool.black] .pre-commit-config.yaml:psf/black"},
	{"yapf", ".py", "yapf", ".style.yapf pyproject.toml:[tool.yapf] setup.cfg:[yapf]"},
	{"ruff", ".py .pyi", "ruff format --no-cache --force-exclude --stdin-filename {file} -",
		"ruff.toml .ruff.toml pyproject.toml:[tool.ruff .pre-commit-config.yaml:ruff-format"},
	{"clang-format", ".c .h .cc .cpp .cxx .hh .hpp .hxx .ino .m .mm", "clang-format --assume-filename={file}", ".clang-format _clang-format"},
	{"shfmt", ".sh .bash", "shfmt --filename {file}", ".editorconfig:shell_variant .editorconfig:switch_case_indent .pre-commit-config.yaml:shfmt"},
	{"stylua", ".lua .luau", "stylua --search-parent-directories --stdin-filepath {file} -", "stylua.toml .stylua.toml"},
	{"rubocop", ".rb .rake .gemspec .ru", "rubocop --fix-layout --fail-level fatal --cache false --stderr --stdin {file}", ".rubocop.yml"},
	{"standardrb", ".rb .rake .gemspec .ru", "standardrb --fix-layout --fail-level fatal --cache false --stderr --stdin {file}", ".standard.yml"},
	{"ocamlformat", ".ml .mli", "ocamlformat --name {file} -", ".ocamlformat"},
	{"fourmolu", ".hs", "fourmolu --stdin-input-file {file}", "fourmolu.yaml"},
	{"ormolu", ".hs", "ormolu --stdin-input-file {file}", ".ormolu"},
	{"swift-format", ".swift", "swift-format format --assume-filename {file}", ".swift-format"},
	{"google-java-format", ".java", "google-java-format --skip-removing-unused-imports -",
		"pom.xml:googleJavaFormat build.gradle:googleJavaFormat build.gradle.kts:googleJavaFormat"},
	{"ktfmt", ".kt .kts", "ktfmt --do-not-remove-unused-imports -", "pom.xml:ktfmt build.gradle:ktfmt build.gradle.kts:ktfmt"},
	{"air", ".R .r", "air format --stdin-file-path {file}", "air.toml"},
	{"taplo", ".toml", "taplo format --stdin-filepath {file} -", "taplo.toml .taplo.toml"},
	{"latexindent", ".tex", "latexindent -l -g /dev/null", "latexindent.yaml .latexindent.yaml"},
}
