# Installing and packaging; see docs/install.md. The top Makefile includes this.

PREFIX ?= /usr/local
ZSH_COMPLETIONS ?= share/zsh/site-functions
DIST ?= $(BUILD)

VERSION := $(shell sed -n 's/^.define VERSION "\(.*\)"/\1/p' support/self.h)
TARBALL := cukiln-$(VERSION)-linux-$(shell uname -m)
DOCUMENTS := README.md CHANGELOG.md LICENSE $(wildcard docs/*.md docs/*/*.md recipes/*.* recipes/*/*)
# Not every shell expands the ~ of PREFIX=~/.local.
TO = "$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

.PHONY: install install-relocatable install-data uninstall deb tarball

$(BUILD)/cukiln.1: packaging/man-page packaging/cukiln.1.in $(BUILD)/cukiln
	$^ >$@

$(BUILD)/launcher: packaging/launcher.c support/self.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS) -Os -s -static -o $@ $<

install: $(BUILD)/cukiln install-data
	install -D -m 755 $< $(TO)/bin/cukiln

install-relocatable: $(BUILD)/cukiln $(BUILD)/launcher install-data
	packaging/bundle $(BUILD) $(TO)

# Nothing goes in share/cukiln, which under ~/.local is the store.
install-data: $(BUILD)/cukiln.1
	install -D -m 644 $< $(TO)/share/man/man1/cukiln.1
	install -D -m 644 packaging/completions/cukiln.bash $(TO)/share/bash-completion/completions/cukiln
	install -D -m 644 packaging/completions/cukiln.zsh $(TO)/$(ZSH_COMPLETIONS)/_cukiln
	@set -e; for file in $(DOCUMENTS); do install -D -m 644 $$file $(TO)/share/doc/cukiln/$$file; done

uninstall:
	$(RM) $(TO)/bin/cukiln $(TO)/share/man/man1/cukiln.1
	$(RM) $(TO)/share/bash-completion/completions/cukiln $(TO)/$(ZSH_COMPLETIONS)/_cukiln
	$(RM) -r $(TO)/lib/cukiln $(TO)/share/doc/cukiln

deb: all
	$(RM) -r $(DIST)/deb
	$(MAKE) install DESTDIR=$(DIST)/deb PREFIX=/usr ZSH_COMPLETIONS=share/zsh/vendor-completions
	packaging/deb $(DIST)/deb $(VERSION) $(DIST)
	$(RM) -r $(DIST)/deb

tarball: all $(BUILD)/launcher
	$(RM) -r $(DIST)/$(TARBALL)
	$(MAKE) install-relocatable DESTDIR=$(DIST) PREFIX=/$(TARBALL)
	tar -C $(DIST) --sort=name --owner=0 --group=0 --remove-files \
		-czf $(DIST)/$(TARBALL).tar.gz $(TARBALL)
