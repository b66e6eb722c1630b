package history

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFirstBlobsCanBeStoredSideBySide(t *testing.T) {
	for range 100 {
		blobs, start := BlobsIn(t.TempDir()), make(chan struct{})
		var storing sync.WaitGroup
		for range 8 {
			storing.Go(func() {
				<-start
				_, err := blobs.Put("output", strings.NewReader("text"))
				assert.NoError(t, err)
			})
		}
		close(start)
		storing.Wait()
	}
}
