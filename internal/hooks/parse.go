package hooks

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// parse reads what runners print for people, not their JSON, so that it also
// understands them behind make, npm test or a configured script.
func (r *Report) parse() {
	for _, runner := range []struct {
		sign  pattern
		parse func()
	}{
		{`(?m)^(ok  |FAIL)\t\S`, r.parseGo},
		{pytestSummary, r.parsePytest},
		{vitestSummary, r.parseVitest},
		{jestSummary, r.parseJest},
		{cargoSummary + `|^error: could not compile`, r.parseCargo},
	} {
		if runner.sign.find(r.Output) != nil {
			runner.parse()
		}
	}
}

// count adds up the numbers in each summary line, such as "1 failed, 2 passed".
func (r *Report) count(summary pattern) {
	const number pattern = `(\d+) (passed|failed|error|skipped|ignored|todo)`
	for _, line := range summary.re().FindAllString(r.Output, -1) {
		for _, m := range number.re().FindAllStringSubmatch(line, -1) {
			n, _ := strconv.Atoi(m[1]) // digits only
			switch m[2] {
			case "passed":
				r.Passed += n
			case "failed", "error":
				r.Failed += n
			default:
				r.Skipped += n
			}
		}
	}
}

// ownPlace returns the first place in a stack that is not in a library.
func ownPlace(places pattern, stack string) string {
	const library pattern = `node_modules/|site-packages/|/lib/python|^node:|/src/(runtime|testing|reflect|internal/runtime)/|/pkg/mod/`
	for _, m := range places.re().FindAllStringSubmatch(stack, -1) {
		if library.find(m[1]) == nil {
			return m[1]
		}
	}
	return ""
}

func (r *Report) parseGo() {
	const (
		event      pattern = `^\s*(?:=== (?:RUN|CONT|NAME|PAUSE)|--- (PASS|FAIL|SKIP):) +(\S+)`
		logged     pattern = `(?m)^\s+(\S.*?\.go:\d+): `
		frame      pattern = `(?m)^\t(\S.*\.go:\d+)`
		buildError pattern = `^(\S.*?\.go:\d+:\d+): (.*)`
	)
	var failed []string
	var current string
	var crash strings.Builder
	output := make(map[string]*strings.Builder)
	endPackage := func(pkg string) {
		for _, name := range failed {
			message := output[name].String()
			isParent := slices.ContainsFunc(failed, func(other string) bool { return strings.HasPrefix(other, name+"/") })
			if isParent && message == "" {
				continue
			}
			r.Failed++
			if place := logged.find(message); place != nil {
				r.fail(name, place[1], strings.Replace(message, place[0], "", 1))
			} else if crash.Len() == 0 {
				r.fail(name, "", message)
			}
		}
		if crash.Len() > 0 {
			r.fail(cmp.Or(current, pkg), ownPlace(frame, crash.String()), pattern(`(?m)^goroutine `).before(crash.String()))
		}
		failed, current = nil, ""
		clear(output)
		crash.Reset()
	}
	for line := range strings.Lines(r.Output) {
		switch trimmed := strings.TrimSpace(line); {
		case strings.HasPrefix(line, "ok  \t"):
			crash.Reset() // a passing test only printed that
			endPackage("")
		case strings.HasPrefix(line, "FAIL\t"):
			endPackage(strings.Split(line, "\t")[1])
		case crash.Len() > 0 || strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: "):
			crash.WriteString(line)
		case trimmed == "FAIL" || trimmed == "PASS":
			current = ""
		case (strings.HasPrefix(trimmed, "===") || strings.HasPrefix(trimmed, "---")) && event.find(line) != nil:
			m := event.find(line)
			if current = m[2]; output[current] == nil {
				output[current] = new(strings.Builder)
			}
			switch m[1] {
			case "PASS":
				r.Passed++
			case "SKIP":
				r.Skipped++
			case "FAIL":
				failed = append(failed, current)
			}
		case current != "":
			output[current].WriteString(line)
		default:
			if m := buildError.find(line); m != nil {
				r.fail("build failed", m[1], m[2])
			}
		}
	}
}

const pytestSummary pattern = `(?m)^=* ?\d+ (passed|failed|error|skipped)\b.* in [\d.]+s.*$`

func (r *Report) parsePytest() {
	r.count(pytestSummary)
	names, bodies := pattern(`(?m)^_+ (\S*[^_ \n].*?) _+$`).sections(r.Output)
	for i, body := range bodies {
		body = pattern(`(?m)^(-+ Captured |={3,} )`).before(body)
		var message strings.Builder
		for line := range strings.Lines(body) {
			if strings.HasPrefix(line, "E ") {
				message.WriteString(line[1:])
			}
		}
		r.fail(names[i], ownPlace(`(?m)^([^\sE>].*\.py:\d+):`, body), cmp.Or(message.String(), body))
	}
}

const vitestSummary pattern = `(?m)^ +Tests  (\d+ |no tests).*$`

func (r *Report) parseVitest() {
	r.count(vitestSummary)
	names, bodies := pattern(`(?m)^ FAIL  (.+)$`).sections(r.Output)
	for i, name := range names {
		// Tests that fail in the same way are listed together, above one message.
		shared := i
		for shared < len(bodies)-1 && strings.TrimSpace(bodies[shared]) == "" {
			shared++
		}
		body := pattern(`(?m)^⎯`).before(bodies[shared])
		r.fail(name, ownPlace(`(?m)^ ❯ (?:\S+ )?(\S+:\d+:\d+)$`, body), pattern(`(?m)^ ❯ `).before(body))
	}
}

const jestSummary pattern = `(?m)^Tests: +\d+ .*$`

func (r *Report) parseJest() {
	r.count(jestSummary)
	once := pattern(`(?m)^Summary of all failing tests`).before(r.Output)
	names, bodies := pattern(`(?m)^  ● (.+)$`).sections(once)
	for i, body := range bodies {
		if names[i] != "Console" {
			body = pattern(`(?m)^(PASS |FAIL |Test Suites:)`).before(body)
			r.fail(names[i], ownPlace(`(?m)^ +at (?:.* \()?(.+?:\d+:\d+)\)?$`, body), pattern(`(?m)^ +(>? *\d+ \||at )`).before(body))
		}
	}
}

const cargoSummary pattern = `(?m)^test result: .*$`

func (r *Report) parseCargo() {
	const (
		panicked     pattern = `(?m)^thread .* panicked at (.+:\d+:\d+):$`
		compileError pattern = `(?m)^(error(?:\[\w+\])?: .*)\n +--> (.+)$`
	)
	r.count(cargoSummary)
	names, bodies := pattern(`(?m)^---- (.+) stdout ----$`).sections(r.Output)
	for i, body := range bodies {
		body, place := pattern(`(?m)^(failures:|note: run with|stack backtrace:)`).before(body), ""
		if places, messages := panicked.sections(body); len(places) > 0 {
			place, body = places[0], messages[0]
		}
		r.fail(names[i], place, body)
	}
	for _, m := range compileError.re().FindAllStringSubmatch(r.Output, -1) {
		if failure := (Failure{"build failed", m[2], brief(m[1])}); !slices.Contains(r.Failures, failure) { // once for each target
			r.Failures = append(r.Failures, failure)
		}
	}
}
