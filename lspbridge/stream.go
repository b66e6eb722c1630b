package lspbridge

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sourcegraph/jsonrpc2"
)

// A server that passes one of these limits is stopped.
const (
	MaxMessageBytes = 32 << 20
	maxHeaderLines  = 16
	maxUnread       = 4096 // messages to it

	floodWindow   = 10 * time.Second
	floodMessages = 30_000
	floodBytes    = 256 << 20
)

// A stream frames messages. Unlike jsonrpc2's own, it bounds what it reads,
// and a server that has stopped reading blocks nobody.
type stream struct {
	in     *bufio.Reader
	outbox chan []byte
	fail   func(error) // told why the server cannot be spoken to any more

	window         time.Time
	messages, size int
}

func newStream(in io.Reader, fail func(error)) *stream {
	return &stream{in: bufio.NewReaderSize(in, 64<<10), outbox: make(chan []byte, maxUnread), fail: fail}
}

func (s *stream) Close() error { return nil } // the process owns the pipes

func (s *stream) WriteObject(message any) error {
	var framed bytes.Buffer
	if err := (jsonrpc2.VSCodeObjectCodec{}).WriteObject(&framed, message); err != nil {
		return err
	}
	select {
	case s.outbox <- framed.Bytes():
		return nil
	default:
		err := errors.New("does not read what it is sent")
		s.fail(err)
		return err
	}
}

// deliver writes messages until done or a write fails, which the reader learns of too.
func (s *stream) deliver(out io.Writer, done <-chan struct{}) {
	for {
		select {
		case message := <-s.outbox:
			if _, err := out.Write(message); err != nil {
				return
			}
		case <-done:
			return
		}
	}
}

func (s *stream) ReadObject(message any) error {
	err := s.read(message)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		s.fail(err)
	}
	return err
}

func (s *stream) read(message any) error {
	length, err := s.readHeader()
	if err != nil {
		return err
	}
	if time.Since(s.window) > floodWindow {
		s.window, s.messages, s.size = time.Now(), 0, 0
	}
	if s.messages, s.size = s.messages+1, s.size+length; s.messages > floodMessages || s.size > floodBytes {
		return errors.New("sent a flood of messages")
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(s.in, body); err != nil {
		return err
	}
	// jsonrpc2 takes neither batches nor null.
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) || json.Unmarshal(body, message) != nil {
		return fmt.Errorf("sent something that is not JSON-RPC: %.80q", body)
	}
	return nil
}

func (s *stream) readHeader() (length int, err error) {
	var line []byte
	for range maxHeaderLines {
		if line, err = s.in.ReadSlice('\n'); errors.Is(err, bufio.ErrBufferFull) {
			break
		} else if err != nil {
			return 0, err
		}
		name, value, _ := strings.Cut(strings.TrimSpace(string(line)), ":")
		if name == "" && length > 0 {
			return length, nil
		} else if strings.EqualFold(name, "Content-Length") {
			if length, err = strconv.Atoi(strings.TrimSpace(value)); err != nil || length > MaxMessageBytes {
				return 0, fmt.Errorf("announced a message of %.40q bytes, and the limit is %d", value, MaxMessageBytes)
			}
		}
	}
	return 0, fmt.Errorf("sent something that is not the language server protocol: %.80q", line)
}
