package tools

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/call"
	"mcp-runtime/internal/text"
	"mcp-runtime/policy"
)

// Limits on what one read returns.
const (
	pageBytes      = 36_000    // unless the caller names a limit: within what clients show
	largestPage    = 1 << 20   // if it does
	maxImageBytes  = 3_750_000 // models take 5 MB of base64
	maxBinaryBytes = 32 << 20
)

type readArgs struct {
	Path     string `json:"path"`
	Offset   int    `json:"offset,omitempty" jsonschema:"first line, from 1"`
	Limit    int    `json:"limit,omitempty" jsonschema:"lines"`
	Encoding string `json:"encoding,omitempty" enum:"base64"`

	path string
}

func (a *readArgs) Summary() string { return oneLine(a.Path) }

func (a *readArgs) check() error {
	switch {
	case a.Offset < 0 || a.Limit < 0:
		return errors.New("offset and limit count lines, from 1")
	case a.Encoding != "" && a.Offset+a.Limit > 0:
		return errors.New("base64 returns the whole file; drop offset and limit")
	}
	return nil
}

func (a *readArgs) Describe(c *Call, judged *policy.Call) (err error) {
	a.path, err = c.resolve(a.Path)
	judged.Paths = []policy.PathUse{{Path: a.path}}
	return err
}

func (a *readArgs) Run(_ context.Context, c *Call) (call.Result, error) {
	file, err := c.open(a.path)
	if err != nil {
		return call.Result{}, c.explainFileError(a.path, err)
	}
	defer file.Close()
	if a.Encoding != "" {
		encoded, err := encodeAll(file, maxBinaryBytes)
		return call.Result{Text: encoded, Content: &encoded}, err
	}
	var plain strings.Builder
	options := text.ViewOptions{Offset: a.Offset, Limit: a.Limit, Budget: pageBytes}
	if a.Limit > 0 {
		options.Budget = largestPage
	}
	if !c.TextOnly {
		options.Plain = &plain
	}
	page, err := text.View(file, options)
	if binary, ok := errors.AsType[*text.BinaryError](err); ok && binary.IsImage() {
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return call.Result{}, err
		}
		encoded, err := encodeAll(file, maxImageBytes)
		if err != nil {
			return call.Result{}, fmt.Errorf("%w; scale the image down first", err)
		}
		return call.Result{Text: c.relative(a.path), Image: &call.Image{MediaType: binary.MediaType, Base64: encoded}}, nil
	} else if err != nil {
		return call.Result{}, fmt.Errorf("%s: %w", c.relative(a.path), err)
	}
	return call.Result{Text: page.Lines, Content: new(plain.String()), Notes: page.Notes()}, nil
}

// open opens a resolved path that the call may read.
func (c *Call) open(path string) (io.ReadSeekCloser, error) {
	if c.sandbox.Files.Contains(path) {
		return c.sandbox.Files.OpenFile(path)
	}
	root, err := c.rootFor(path)
	if err != nil {
		return nil, err
	}
	file, stat, err := root.OpenRegular(path)
	if err != nil {
		return nil, err
	}
	if stat.Mode&0o444 == 0 { // a cover, which root could open all the same
		file.Close()
		return nil, fs.ErrPermission
	}
	return file, nil
}

func encodeAll(file io.Reader, limit int64) (string, error) {
	var encoded bytes.Buffer
	encoder := base64.NewEncoder(base64.StdEncoding, &encoded)
	n, err := io.Copy(encoder, io.LimitReader(file, limit+1))
	if n > limit {
		return "", fmt.Errorf("the file has more than %d bytes", limit)
	}
	err = errors.Join(err, encoder.Close())
	return encoded.String(), err
}

func (c *Call) explainFileError(path string, err error) error {
	name := c.relative(path)
	switch {
	case beneath.Missing(err):
		return fmt.Errorf("%s does not exist; paths start at the workspace, and fs_glob finds files by name", name)
	case errors.Is(err, beneath.ErrNotRegular):
		return fmt.Errorf("%s is a folder or a special file; fs_glob lists a folder's files", name)
	case errors.Is(err, syscall.ELOOP):
		return fmt.Errorf("a link appeared on the way to %s during this call; try again", name)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}
