package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"mcp-runtime/internal/printable"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// A colour is a parameter of the terminal's SGR sequence.
type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

var wantsColour = sync.OnceValue(func() bool {
	return isTerminal(os.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
})

func (c colour) paint(text string) string {
	if c == plain || !wantsColour() {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[m"
}

func colourOfDecision(action string) colour {
	switch action {
	case "deny":
		return red
	case "ask":
		return yellow
	}
	return plain
}

func colourOfDiff(line []byte) colour {
	for _, kind := range []struct {
		start string
		colour
	}{{"diff ", bold}, {"@@", cyan}, {"+", green}, {"-", red}} {
		if bytes.HasPrefix(line, []byte(kind.start)) {
			return kind.colour
		}
	}
	return plain
}

// diffOutput is stdout. On a terminal it is coloured, and made safe for what others wrote.
func diffOutput() io.Writer {
	if isTerminal(os.Stdout) {
		return terminalDiff{}
	}
	return os.Stdout
}

// A terminalDiff takes whole lines.
type terminalDiff struct{}

func (terminalDiff) Write(p []byte) (int, error) {
	var out strings.Builder
	for line := range bytes.Lines(p) {
		out.WriteString(colourOfDiff(line).paint(printable.Keeping(strings.TrimSuffix(string(line), "\n"), "\t")) + "\n")
	}
	_, err := os.Stdout.WriteString(out.String())
	return len(p), err
}

// showProgress keeps one line on a terminal's stderr, from the work's first second until done is called.
// Elsewhere update is nil.
func showProgress(what string) (update func(string), done func()) {
	if !isTerminal(os.Stderr) || os.Getenv("TERM") == "dumb" {
		return nil, func() {}
	}
	const clearLine = "\r\x1b[K"
	var latest atomic.Pointer[string]
	latest.Store(&what)
	started, stop := time.Now(), make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for erase := ""; ; erase = clearLine {
			select {
			case <-stop:
				fmt.Fprint(os.Stderr, erase)
				return
			case <-time.After(time.Second):
			}
			text := strings.TrimSpace(*latest.Load())
			line := []rune(printable.Line(fmt.Sprintf("[%s] %s", time.Since(started).Round(time.Second), text[strings.LastIndexByte(text, '\n')+1:])))
			// With wrapping off, a long line stays one line, however wide its characters are.
			fmt.Fprint(os.Stderr, clearLine, "\x1b[?7l", string(line[:min(len(line), 500)]), "\x1b[?7h")
		}
	})
	return func(text string) { latest.Store(&text) }, func() {
		close(stop)
		drawing.Wait()
	}
}

// printText prints what a command or a model wrote, which must not steer a terminal.
func printText(text string) {
	if isTerminal(os.Stdout) {
		text = printable.Keeping(text, "\n\t")
	}
	fmt.Println(strings.TrimSuffix(text, "\n"))
}

func printLines(lines ...string) {
	for _, line := range lines {
		fmt.Println(printable.Keeping(line, "\n"))
	}
}

// confirm shows text and waits for a person's y. A pipe is no person.
func confirm(text, question string) error {
	fmt.Println(text)
	if !isTerminal(os.Stdin) {
		return errors.New("only a person at a terminal can answer; run this command in one")
	}
	fmt.Print(question, " [y/N] ")
	reply, _ := bufio.NewReader(os.Stdin).ReadString('\n') // an empty reply is a no
	if reply = strings.ToLower(strings.TrimSpace(reply)); reply != "y" && reply != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}
