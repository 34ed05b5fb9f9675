# make check-install [ONLY=oldest|newest] installs the package as users do, and runs every command.

.PHONY: check-install
check-install: $(VENV)/.dev
	$(BIN)/python -m pytest tests/install/check_install.py $(if $(ONLY),-k $(call quote,$(ONLY)))
