"""What wsl.exe prints. German, French and Japanese have only the version and the error label."""

FAILED = 0xFFFFFFFF

# From users' reports: the stub is part of Windows, and its source is not published.
STUB = """\
The Windows Subsystem for Linux is not installed. You can install by running 'wsl.exe --install'.
For more information please visit https://aka.ms/wslinstall"""

ERROR_LABELS = {
    "en-US": "Error code: ",
    "zh-CN": "错误代码: ",
    "de-DE": "Fehlercode: ",
    "fr-FR": "Code d'erreur\u00a0: ",
    "ja-JP": "エラー コード: ",
}

# The pattern for a component's line, and the lines that depart from it.
_VERSION_LABELS = {
    "en-US": ("{} version: ", {}),
    "zh-CN": ("{} 版本: ", {"Kernel": "内核版本: "}),
    "de-DE": ("{}-Version: ", {"Kernel": "Kernelversion: "}),
    "ja-JP": ("{} バージョン: ", {"Kernel": "カーネル バージョン: "}),
    "fr-FR": (
        "Version {} : ",
        {
            "Kernel": "Version du noyau : ",
            "Direct3D": "Version direct3D : ",
            "DXCore": "Version de DXCore : ",
            "Windows": "Version de Windows : ",
        },
    ),
}

# English and Chinese. WSL fills the gaps from left to right in every language, so the Chinese
# warnings that moved "file:line" to the front print their arguments in the wrong places.
_TEXTS = {
    "ok": ("The operation completed successfully. ", "操作成功完成。 "),
    "usage": (
        "Usage: wsl.exe [Argument] [Options...] [CommandLine]",
        "用法: wsl.exe [Argument][Options...][CommandLine]",
    ),
    "bad argument": ("Invalid command line argument: {}", "无效的命令行参数： {}"),
    "no value": ("Argument {} is missing a required parameter.", "自变量 {} 缺少必需的参数。"),
    "no distros": (
        "Windows Subsystem for Linux has no installed distributions.",
        "适用于 Linux 的 Windows 子系统没有已安装的分发。",
    ),
    "none running": ("There are no running distributions.", "没有正在运行的分发。"),
    "list header": (
        "Windows Subsystem for Linux Distributions:",
        "适用于 Linux 的 Windows 子系统分发:",
    ),
    "list default": ("{} (Default)", "{} (默认值)"),
    "default distro": ("Default Distribution: {}", "默认分发: {}"),
    "default version": ("Default Version: {}", "默认版本: {}"),
    "installing": ("Installing: {}", "正在安装: {}"),
    "installed": (
        "Distribution successfully installed. It can be launched via 'wsl.exe -d {}'",
        "已成功安装分发。可以通过“wsl.exe -d {}”启动它",
    ),
    # Warnings.
    "section": ("Invalid section name in {}:{}", "{}:{} 中的节名称无效"),
    "key": ("Invalid key name in {}:{}", "{}:{} 中的键名称无效"),
    "expected": ("Expected {} in {}:{}", "{}:{} 中应为 {}"),
    "escape": ("Invalid escaped character: '{}' in {}:{}", "{}:{} 中的转义字符“{}”无效"),
    "unknown": ("Unknown key '{}' in {}:{}", "{}:{} 中的键“{}”未知"),
    "duplicate": ("Duplicated config key '{}' in {}:{}", "{}:{} 中的配置键“{}”重复"),
    "value": (
        "Invalid value '{}' for config key '{}' in {}:{}",
        "{}:{} 中配置键“{}”的值“{}”无效",
    ),
    "processors": (
        "wsl2.processors cannot exceed the number of logical processors on the system ({} > {})",
        "wsl2.processors 不能超过系统上的逻辑处理器数 ({} > {})",
    ),
    "no firewall": ("Hyper-V firewall is not supported", "Hyper-V 防火墙不受支持"),
    "no mirroring": ("Mirrored networking mode is not supported.", "不支持镜像网络模式。"),
    "no forwarding": (
        "The wsl2.localhostForwarding setting has no effect when using mirrored networking mode",
        "使用镜像网络模式时，wsl2.localhostForwarding 设置无效",
    ),
    "network fallback": (
        "Failed to configure network (networkingMode {}), falling back to networkingMode {}.",
        "无法配置网络 (networkingMode {})，回退到 networkingMode {}。",
    ),
    "attach": ("Failed to attach disk '{}' to WSL2: {}", "无法将磁盘“{}”附加到 WSL2: {}"),
    # Errors, by the last segment of their code.
    "E_INVALIDARG": ("The parameter is incorrect. ", "参数错误。 "),
    "E_FAIL": ("Unspecified error ", "未指定的错误 "),
    "ERROR_FILE_NOT_FOUND": (
        "The system cannot find the file specified. ",
        "系统找不到指定的文件。 ",
    ),
    "ERROR_PATH_NOT_FOUND": (
        "The system cannot find the path specified. ",
        "系统找不到指定的路径。 ",
    ),
    "ERROR_ALREADY_EXISTS": (
        "A distribution with the supplied name already exists.",
        "已存在具有所提供名称的分发。",
    ),
    "ERROR_FILE_EXISTS": (
        "The supplied install location is already in use.",
        "提供的安装位置已在使用中。",
    ),
    "WSL_E_DISTRO_NOT_FOUND": (
        "There is no distribution with the supplied name.",
        "不存在具有所提供名称的分发。",
    ),
    "WSL_E_IMPORT_FAILED": ("Importing the distribution failed.", "导入分发失败。"),
    "WSL_E_NOT_A_LINUX_DISTRO": (
        "The imported file is not a valid Linux distribution.",
        "导入的文件不是有效的 Linux 分发。",
    ),
    "WSL_E_USER_NOT_FOUND": ("User not found.", "找不到用户。"),
    "WSL_E_CUSTOM_KERNEL_NOT_FOUND": (
        "The custom kernel specified in {} was not found: '{}'.",
        "找不到 {} 中指定的自定义内核:“{}”。",
    ),
}


def text(locale, key, *args):
    return _TEXTS[key][locale == "zh-CN"].format(*args)


def version_text(locale, new, wsl, kernel):
    pattern, labels = _VERSION_LABELS[locale]
    if locale == "zh-CN" and not new:
        labels = {**labels, "Windows": "Windows: "}
    versions = {
        "WSL": wsl,
        "Kernel": kernel,
        "WSLg": "1.0.71",
        "MSRDC": "1.2.6353",
        "Direct3D": "1.611.1-81528511",
        "DXCore": "10.0.26100.1-240331-1435.ge-release",
        "Windows": "10.0.26100.4349",
    }
    return "\n".join(labels.get(name, pattern.format(name)) + v for name, v in versions.items())


class Failure(Exception):
    """wsl.exe's own failure. Some have no code; without a key, the code chooses the text."""

    def __init__(self, code, key=None, *values):
        super().__init__(code or key)
        self.code, self.key, self.values = code, key, values

    def text(self, locale):
        key = self.key or self.code.rpartition("/")[2]
        values = self.values or ("", "")
        message = text(locale, key if key in _TEXTS else "E_FAIL", *values)
        return f"{message}\n{ERROR_LABELS[locale]}{self.code}" if self.code else message
