package upstream

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARequirementNamesItsPackageAsItsFolderDoes(t *testing.T) {
	for _, requirement := range []string{" zope.interface\r\n", "Zope-Interface>=1", "\tzope_interface[test]", "zope--interface (<2)", `zope.interface; extra == "x"`, "zope.interface@ file:///x"} {
		assert.Equal(t, "zope_interface", packageName(requirement), requirement)
	}
}

func FuzzCuttingOutAModuleKeepsTheOtherArguments(f *testing.F) {
	for _, line := range []string{"-m a b", "-uma -m b", "-X -m -Bm a", "-c a -m b", "a -m b", "--check-hash-based-pycs never -m a", "-m"} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		options, module, rest := cutModule(strings.Fields(line))
		if module == "" {
			return
		}
		plain := slices.Concat(options, []string{"-m", module}, rest)
		options, module, rest = cutModule(plain)
		assert.Equal(t, plain, slices.Concat(options, []string{"-m", module}, rest))
	})
}

func FuzzAPackagesNameIsTheSameWithAVersion(f *testing.F) {
	f.Add("Zope.Interface", "1.0")
	f.Fuzz(func(t *testing.T, name, version string) {
		assert.Equal(t, packageName(name), packageName(name+">="+version))
		assert.False(t, strings.ContainsAny(packageName(name), "-. \n"))
	})
}
