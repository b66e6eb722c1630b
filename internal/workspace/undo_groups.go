package workspace

import (
	"slices"
	"strings"

	"mcp-runtime/internal/printable"
)

// databaseSuffixes name the files that SQLite creates beside a database.
var databaseSuffixes = []string{"-wal", "-journal", "-shm"}

// findGroup returns the name of the repository or SQLite database that name is a part of, whose files are consistent only together.
func findGroup(name Name) Name {
	if dir := name.gitDir(); dir != "" {
		return dir
	}
	for _, suffix := range databaseSuffixes {
		name = Name(strings.TrimSuffix(string(name), suffix))
	}
	return name
}

// protectDatabases makes a database a conflict if it has a log that the undo does not restore. SQLite would apply that log to the older file.
func (p *undoPlanner) protectDatabases() {
	isUnchanged := map[Name]bool{}
	for _, name := range p.unchanged {
		isUnchanged[name] = true
	}
	for _, s := range slices.Clone(p.tx.steps) {
		if s.failure != nil || s.Old.Kind != File && s.New.Kind != File || s.Path != s.group || s.Regenerable {
			continue
		}
		for _, suffix := range databaseSuffixes[:2] { // SQLite rebuilds the -shm file
			name := s.Path + Name(suffix)
			if p.tx.names[name] != nil || isUnchanged[name] || p.w.Absent(p.w.pathOf(name)) {
				continue
			}
			switch log := p.w.describe(name); {
			case log.Kind != File || log.Size == 0:
			case p.request.Force:
				p.tx.addStep(Change{Path: name, Old: log, Ignored: s.Ignored}).group = s.group
				p.forced = append(p.forced, name)
			default:
				s.failure = conflictError("it is a database with later changes in " + printable.Line(string(name)))
			}
		}
	}
}

// groupBareRepositories treats the steps in a bare repository that has new objects like those in a .git directory.
func (p *undoPlanner) groupBareRepositories() {
	isBare := map[Name]bool{}
	for _, s := range p.tx.steps {
		before, _, found := strings.Cut(string(s.Path), "/objects/")
		if _, isKnown := isBare[Name(before)]; found && !isKnown && !s.isInRepository {
			dir := Name(before)
			isBare[dir] = p.w.describe(dir.join("HEAD")).Kind == File && p.w.describe(dir.join("refs")).Kind == Dir
		}
	}
	for _, s := range p.tx.steps {
		for dir := s.Path; len(isBare) > 0 && dir != rootName && !s.isInRepository; dir = dir.parent() {
			if isBare[dir] {
				s.group, s.isInRepository = dir, true
			}
		}
	}
}

// protectRepositories keeps undo from corrupting one. Later commits may need any object, so none
// is removed unless its whole repository is, and that only if it has nothing new.
func (p *undoPlanner) protectRepositories() {
	p.groupBareRepositories()
	isRemoved := map[Name]bool{}
	for _, s := range p.tx.steps {
		if s.Path != s.group || !s.isInRepository || s.Old.Kind != Dir || s.New.Kind == Dir {
			continue
		}
		isRemoved[s.group] = true
		names, _ := p.w.listTree(s.Path) // removing it reports the error
		for _, name := range names {
			if p.tx.names[name] != nil {
				continue
			} else if !p.request.Force {
				s.failure = conflictError("the repository has changed since")
			} else if added := p.tx.addStep(Change{Path: name, Old: p.w.describe(name), Ignored: true}); added.Old.Kind != Dir && !name.isGitObject() {
				p.forced = append(p.forced, name)
			}
		}
	}
	for _, s := range p.tx.steps {
		isObject := s.isInRepository && strings.Contains(string(s.Path[len(s.group):]), "/objects/")
		isMoveSource := len(s.partners) > 0
		if isObject && !isRemoved[s.group] && s.New.Kind == Absent && !isMoveSource {
			s.isKept, s.failure = true, nil
		}
	}
	p.tx.sortSteps()
}

// protectRenamedContent keeps undo from removing a renamed file, or what has replaced it, unless its old name is fully restored.
func (p *undoPlanner) protectRenamedContent() {
	destinations := map[FileID][]*step{}
	for _, change := range p.changes {
		if s := p.tx.names[change.Path]; s != nil && s.Old.Kind == File && !s.Regenerable {
			for _, id := range append([]FileID{change.New.originalID()}, change.MovedIDs...) {
				id = p.log.resolveID(id)
				destinations[id] = append(destinations[id], s)
			}
		}
	}
	delete(destinations, FileID{})
	for _, change := range p.changes {
		if s := p.tx.names[change.Path]; s != nil && change.Old.Kind == File {
			for _, destination := range destinations[p.log.resolveID(change.Old.originalID())] {
				s.addPartner(destination)
			}
		}
	}
	for _, s := range p.tx.steps {
		if failure := p.partial[s.Path]; failure != nil && len(s.partners) > 0 {
			s.failure = failure
			delete(p.partial, s.Path)
		}
	}
}

// markUnplannedLinks keeps a forced undo from overwriting a file in place if that would also change a path that it does not name.
func (p *undoPlanner) markUnplannedLinks(getLinks func() *linkIndex) {
	hasUnplannedLink := map[FileID]bool{}
	for _, s := range p.tx.steps {
		if len(p.forced) > 0 && s.Old.Links > 0 && !s.Regenerable {
			hasUnplannedLink[s.Old.ID] = slices.ContainsFunc(p.w.findNames(getLinks(), s.Old.ID), func(link Name) bool { return p.tx.names[link] == nil })
		}
	}
	for _, s := range p.tx.steps {
		s.hasUnplannedLink = hasUnplannedLink[s.Old.ID]
	}
}

// separateVersions gives an inode to only one version, if paths that were its hard links at different times need different ones.
func (p *undoPlanner) separateVersions(departing map[FileID]Version) {
	getPriority := func(s *step) int {
		switch {
		case s.New.needsContent() && departing[s.New.ID].hasSameContent(s.New): // the inode has the only copy
			return 2
		case s.Old.ID == s.New.ID:
			return 1
		}
		return 0
	}
	steps := slices.DeleteFunc(slices.Clone(p.tx.steps), func(s *step) bool { return s.failure != nil || s.New.Kind != File || s.New.ID.IsZero() })
	owners := map[FileID]*step{}
	for _, s := range steps {
		if owner := owners[s.New.ID]; owner == nil || getPriority(s) > getPriority(owner) {
			owners[s.New.ID] = s
		}
	}
	for _, s := range steps {
		if owner := owners[s.New.ID]; owner != s && !owner.New.Same(s.New) {
			s.needsOwnInode, s.New.Links = true, 0
		}
	}
}

// detachIntermediateVersions lets a forced undo restore another program's deleted version even if the path's partners fail.
func (p *undoPlanner) detachIntermediateVersions() {
	for _, s := range p.tx.steps {
		s.partners = slices.DeleteFunc(s.partners, func(partner *step) bool {
			return partner.Old.Kind == Absent && p.partial[partner.Path] == error(errIntermediateVersion)
		})
	}
}
