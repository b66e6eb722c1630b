package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"mcp-runtime/internal/testtools"
)

// Console starts `mcp-runtime console`, for a person or into a pipe, and returns its address.
func (f *fixture) Console(atTerminal bool) (address string, stop func()) {
	f.t.Helper()
	cmd := f.Command(binary, "console")
	var screen io.ReadCloser
	var err error
	if atTerminal {
		screen, err = pty.Start(cmd)
	} else if screen, err = cmd.StdoutPipe(); err == nil {
		err = cmd.Start()
	}
	require.NoError(f.t, err)
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		screen.Close()
	}
	f.t.Cleanup(stop)
	line, _ := bufio.NewReader(screen).ReadString('\n')
	require.Regexp(f.t, `^http://127\.0\.0\.1:\d+/#\w{26}\s*$`, line)
	return strings.TrimSpace(line), stop
}

// A browser is one tab of a real Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// Browse is for a test that is [offline].
func (f *fixture) Browse(address string) *browser {
	require.True(f.t, testtools.IsOffline(), "Chromium runs only offline")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testtools.Path(f.t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Env("HOME="+f.t.TempDir()), chromedp.WSURLReadTimeout(patience))
	limited, cancel := context.WithTimeout(context.Background(), patience)
	allocator, stopAllocator := chromedp.NewExecAllocator(limited, options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	f.t.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		closeTab()
		stopAllocator()
		cancel()
	})
	b := &browser{f.t, ctx}
	b.Do(chromedp.EmulateViewport(1280, 820), chromedp.Navigate(address))
	return b
}

func (b *browser) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

// Eval returns the value of an expression, as text.
func (b *browser) Eval(format string, args ...any) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(format, args...)+")"))
	require.NoError(b.t, err)
	return value
}

// Until waits for an expression to be true.
func (b *browser) Until(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	// Not chromedp.Poll, which needs the eval that the page forbids.
	met, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](fmt.Sprintf(`new Promise(done => {
		const end = Date.now() + %d, look = () => (%s) ? done(true) : Date.now() > end ? done(false) : setTimeout(look, 10);
		look();
	})`, (patience/3).Milliseconds(), expression), chromedp.EvalAwaitPromise))
	require.NoError(b.t, err)
	require.True(b.t, met, "gave up waiting for %s; the page says:\n%s", expression, b.Eval("document.body.innerText"))
}

// shown is an expression for the first element that matches selector and shows text.
func shown(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.includes(%q))", selector, text)
}

// Sees waits until an element shows text.
func (b *browser) Sees(selector, text string) {
	b.t.Helper()
	b.Until("%s", shown(selector, text))
}

// Click presses the mouse on the element that shows text, once it is enabled.
func (b *browser) Click(selector, text string) {
	b.t.Helper()
	b.Until("%s?.matches(':not(:disabled)')", shown(selector, text))
	var x, y float64
	_, err := fmt.Sscanf(b.Eval(`(e => { e.scrollIntoView({block: "nearest"}); const r = e.getBoundingClientRect(); return [r.x + r.width/2, r.y + r.height/2] })(%s)`, shown(selector, text)), "%g,%g", &x, &y)
	require.NoError(b.t, err)
	b.Do(chromedp.MouseClickXY(x, y))
}

// Type presses keys.
func (b *browser) Type(keys string) {
	b.t.Helper()
	for _, c := range keys {
		// Not chromedp.KeyEvent, whose character arrives even if the page has taken the key as a shortcut.
		key := kb.Keys[c]
		for _, event := range []input.DispatchKeyEventParams{{Type: "keyDown", Text: key.Text}, {Type: "keyUp"}} {
			event.Key, event.Code, event.WindowsVirtualKeyCode = key.Key, key.Code, key.Windows
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, event)
			require.NoError(b.t, err)
		}
	}
}

// Picture saves a screenshot, if MCP_RUNTIME_SCREENSHOTS names a folder.
func (b *browser) Picture(name string) {
	if dir := os.Getenv("MCP_RUNTIME_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o644))
	}
}
