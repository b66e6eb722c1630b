package layers

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"mcp-runtime/internal/beneath"
	"mcp-runtime/internal/watch"
)

const (
	// timestampGrain is how far apart two writes must be for a file's times to tell them apart.
	timestampGrain = 20 * time.Millisecond
	// surveyLife is how long a folder is watched, so that the sessions of one run need not each read it again.
	surveyLife = 30 * time.Second
)

// watchable filesystems tell inotify of every change. One that another machine shares does not.
var watchable = []int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.F2FS_SUPER_MAGIC}

// surveys has the last *survey of each folder that was read lately. Most processes read one only once, and watch nothing.
var surveys sync.Map

// A survey is one reading of a folder's names and change times. No program can set a file's change time.
type survey struct {
	sum     hash.Hash
	recent  bool           // a further change might get the same time
	watcher *watch.Watcher // nil if it is used only once
	stale   atomic.Bool
	unseen  map[string]stamp // what can change with no event: the top, and files that have other names
}

type stamp [3]int64

func stampOf(stat unix.Stat_t) stamp { return stamp{int64(stat.Ino), stat.Size, stat.Ctim.Nano()} }

// fingerprint changes whenever anything in dir does.
func fingerprint(dir string) string {
	known, repeated := surveys.Load(dir)
	if s, _ := known.(*survey); s != nil && s.holds() {
		return string(s.sum.Sum(nil))
	}
	s := takeSurvey(dir, repeated)
	if s.recent {
		s.close()
		time.Sleep(timestampGrain)
		s = takeSurvey(dir, repeated)
	}
	if earlier, _ := surveys.Swap(dir, s); earlier != nil {
		earlier.(*survey).close()
	}
	time.AfterFunc(surveyLife, func() {
		surveys.CompareAndDelete(dir, s)
		s.close()
	})
	return string(s.sum.Sum(nil))
}

func takeSurvey(dir string, watched bool) *survey {
	s := &survey{sum: sha256.New(), unseen: map[string]stamp{}}
	if s.stale.Store(!watched); watched {
		s.watcher = watch.New(func(watch.Event) { s.stale.Store(true) })
	}
	stat, _ := beneath.Host().Lstat(dir) // the copy reports a failure
	s.add(".", stat)
	s.unseen[dir] = stampOf(stat)
	s.read(dir)
	if s.recent || watched && s.watcher.Polls() {
		s.stale.Store(true)
	}
	return s
}

func (s *survey) add(name string, stat unix.Stat_t) {
	entry := append([]byte(name), 0)
	for _, number := range stampOf(stat) {
		entry = binary.LittleEndian.AppendUint64(entry, uint64(number))
	}
	s.sum.Write(entry)
	s.recent = s.recent || time.Since(time.Unix(stat.Ctim.Unix())).Abs() < timestampGrain
}

func (s *survey) read(path string) {
	dir, err := beneath.Host().OpenExact(path, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return // its mode is in its change time
	}
	fd := int(dir.Fd())
	if s.watcher != nil {
		var filesystem unix.Statfs_t
		if unix.Fstatfs(fd, &filesystem) != nil || !slices.Contains(watchable, filesystem.Type) {
			s.stale.Store(true)
		}
		s.watcher.AddClosely(path, fd)
	}
	names, _ := dir.Readdirnames(0)
	slices.Sort(names)
	var folders []string
	for _, name := range names {
		var stat unix.Stat_t
		_ = unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) // having gone is a change too
		if s.add(name, stat); beneath.TypeOf(stat.Mode).IsDir() {
			folders = append(folders, path+"/"+name)
		} else if stat.Nlink > 1 && s.watcher != nil {
			s.unseen[path+"/"+name] = stampOf(stat)
		}
	}
	dir.Close()
	for _, folder := range folders {
		s.read(folder)
	}
}

// holds reports whether reading the folder again would give the same.
func (s *survey) holds() bool {
	if watch.Flush(); s.stale.Load() {
		return false
	}
	for path, then := range s.unseen {
		if stat, _ := beneath.Host().Lstat(path); stampOf(stat) != then {
			return false
		}
	}
	return !s.stale.Load()
}

func (s *survey) close() {
	if s.stale.Store(true); s.watcher != nil {
		s.watcher.Close()
	}
}
