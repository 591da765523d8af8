"""A Buildbot factory that builds on its worker and tests on a gpulane server."""

from typing import Any

from buildbot.plugins import steps, util


def gpu_factory(repository: str, server: str, archs: list[str]) -> Any:
    """For `BuilderConfig(factory=...)`."""
    configure = ["cmake", "-B", "build", "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON"]
    test = ["gpulane", "run", "build", "--ship=build", "--format=lit"]
    test += [
        f"--arch={','.join(archs)}",
        util.Interpolate("--revision=%(prop:got_revision)s"),
        util.Interpolate("--branch=%(src::branch:~main)s"),
    ]
    return util.BuildFactory(
        [
            steps.Git(repourl=repository, mode="incremental"),
            steps.Configure(command=configure),
            steps.Compile(command=["cmake", "--build", "build", "--parallel"]),
            steps.ShellCommand(
                name="GPU tests",
                command=test,
                env={
                    "GPULANE_SERVER": server,
                    "GPULANE_TOKEN": util.Secret("gpulane-token"),
                },
                logEnviron=False,
                # Unlike the default, SIGKILL, it lets gpulane cancel its run.
                interruptSignal="TERM",
                # An incomplete answer is not the commit's fault.
                decodeRC={0: util.SUCCESS, 2: util.EXCEPTION, 3: util.EXCEPTION},
            ),
        ]
    )
